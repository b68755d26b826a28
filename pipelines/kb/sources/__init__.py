"""Reading KB files of every format into staged triples."""
