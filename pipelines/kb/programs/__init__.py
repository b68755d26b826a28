"""The programs that label the questions of a KB of tables or RDF."""
