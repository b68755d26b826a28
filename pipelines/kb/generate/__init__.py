"""`--generate`: synthetic training questions from the KB."""
