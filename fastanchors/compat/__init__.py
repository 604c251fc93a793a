"""Drop-ins: one module per detector repo, with its names and signatures."""
