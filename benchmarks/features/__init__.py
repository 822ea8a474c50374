"""What a user waits for: each operation through each interface that offers it, at a small size and a large one."""
