"""What is particular to Hugging Face models."""
