"""The typed view of a KB: classes, columns and relations as arrays."""
