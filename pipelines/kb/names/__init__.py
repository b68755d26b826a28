"""Labels of entities and relations, and the lookup tables from names to entities."""
