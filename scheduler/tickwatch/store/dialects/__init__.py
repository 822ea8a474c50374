"""All that differs between SQLite, PostgreSQL and MySQL."""
