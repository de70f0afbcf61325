"""A class name means one thing in the package."""

import ast
from collections import defaultdict
from pathlib import Path

import howsure


def test_no_two_classes_share_a_name():
    files_by_name = defaultdict(list)
    for file in Path(howsure.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ClassDef):
                files_by_name[node.name.lstrip("_")].append(file.name)
    assert len(files_by_name) > 100
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}
