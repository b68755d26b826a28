"""An import-linter contract. The built-in `acyclic_siblings` would also forbid two subpackages to use each other."""

from importlinter import Contract, ContractCheck, output


class AcyclicModules(Contract):
    """No module imports itself through other modules, even inside a function or for type checking."""

    def check(self, graph, verbose):
        cycles = [
            (module, *chain)
            for module in sorted(graph.modules)
            for imported in graph.find_modules_directly_imported_by(module) & graph.find_downstream_modules(module)
            if (chain := graph.find_shortest_chain(imported, module))
        ]
        return ContractCheck(kept=not cycles, metadata={"cycles": cycles})

    def render_broken_contract(self, check):
        for cycle in check.metadata["cycles"]:
            output.print_error(" -> ".join(cycle))
