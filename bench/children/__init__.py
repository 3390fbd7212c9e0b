"""What runs inside a fresh process. A child prints JSON as its last line."""
