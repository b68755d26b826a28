"""The transforms and runners that execute the pure functions of `pipelines` on Beam."""
