"""What follows the first pass: tests are repeated, to learn what their results mean."""
