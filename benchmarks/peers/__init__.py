"""The peers. Each module offers `load` and `work`, and runs in processes of its own."""
