"""What health, alerts, the console, the API and the CLI use beside the managers."""
