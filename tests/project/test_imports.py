"""`make lint` checks the layers; this checks for circles within them."""

import graphlib

import grimp
import pytest


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("sos_exec", exclude_type_checking_imports=True, cache_dir=None)
    modules = graph.modules - {"sos_exec"}  # the package's face, which others import only for the version
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(f"these imports form a circle: {' -> '.join(reversed(error.args[1]))}", pytrace=False)
