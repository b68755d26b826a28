"""The format detector. It decides on structural evidence, and refuses an ambiguous file with the flag that resolves it.

`sample` parses the start of a file under each separator. `headers` finds a container or a header in it, `triples` and
`questions` classify files that have no header, and `later_headers` finds a second table while the rows are read.
"""
