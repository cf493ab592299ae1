"""The manual's links resolve, its examples run, and every public name is documented."""

import dataclasses
import enum
import functools
import inspect
import re
from pathlib import Path

import pytest

import manifoldmrf as mm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NAMESPACES = (mm, mm.jax, mm.hierarchy, mm.discrete, mm.pose, mm.plot, mm.samples)


def test_link_targets_exist():
    links = [
        (page, target)
        for page in PAGES
        for target in re.findall(r"\]\(([\w./-]+\.\w+)[#)]", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [(page.name, target) for page, target in links if not (page.parent / target).exists()] == []


def test_link_anchors_match_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text(encoding="utf-8")):
            text = (page.parent / target if target else page).read_text(encoding="utf-8")
            headings = re.findall(r"^#+ (.*)", text.lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], page


@pytest.mark.parametrize("page", ["README.md", "docs/guides/denoising.md", "docs/reference/certificates.md"])
def test_examples_run(page, capsys):
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)), {})
    assert re.search(r"\d\.\d+", capsys.readouterr().out)


def test_cited_paths_exist():
    """Pages cite modules relative to the package or its certificates, and docstrings cite pages."""
    package = ROOT / "manifoldmrf"
    missing = [
        (page.name, path)
        for page in PAGES
        for path in re.findall(r"`([\w*/]+(?:\.py|/))`", page.read_text(encoding="utf-8"))
        if not any(any(directory.glob(path)) for directory in (ROOT, package, package / "certificates"))
    ] + [
        (module.name, path)
        for module in package.rglob("*.py")
        for path in re.findall(r"docs/[\w/-]+\.md", module.read_text(encoding="utf-8"))
        if not (ROOT / path).exists()
    ]
    assert missing == []


def get_public_objects(namespace):
    """By name: the namespace's `__all__`, or else what it defines without a leading underscore."""
    names = getattr(namespace, "__all__", None) or [
        name
        for name, value in vars(namespace).items()
        if inspect.getmodule(value) is namespace and not name.startswith("_")
    ]
    return {name: getattr(namespace, name) for name in names}


def collect_documented_objects():
    """By public path: every public object, and the methods and properties that public classes define."""
    objects = {}
    for namespace in NAMESPACES:
        for name, value in get_public_objects(namespace).items():
            path = f"{namespace.__name__}.{name}"
            objects[path] = value
            for member_name, member in vars(value).items() if inspect.isclass(value) else ():
                if member_name.startswith("_") and member_name != "__call__":
                    continue
                if inspect.isroutine(member) or isinstance(member, property | functools.cached_property):
                    objects[f"{path}.{member_name}"] = getattr(value, member_name)
    return objects


def get_section_entries(docstring, titles):
    """The names that the Google-style sections with these titles list."""
    sections = re.findall(rf"^(?:{titles}):\n((?: .*\n|\n)*)", docstring + "\n", re.M)
    entries = re.findall(r"^ {4}([\w*, ]+?)(?: \(.*?\))?:", "".join(sections), re.M)
    return set(re.findall(r"\w+", " ".join(entries)))


def find_undocumented_parts(value):
    # For a class `getdoc` would return a base class's docstring, and `dataclass` generates a signature.
    docstring = inspect.cleandoc(value.__doc__ or "") if inspect.isclass(value) else inspect.getdoc(value)
    if not docstring or (dataclasses.is_dataclass(value) and docstring.startswith(f"{value.__name__}(")):
        return ["docstring"]
    if inspect.isclass(value):
        if issubclass(value, enum.Enum) or not inspect.isfunction(value.__init__):
            return []
        parameters, has_result = inspect.signature(value).parameters, False
        documented = get_section_entries(docstring, "Args|Attributes")
        documented |= get_section_entries(inspect.getdoc(value.__init__) or "", "Args")
        documented |= set(re.findall(r'^    (\w+): .*\n    """', inspect.getsource(value), re.M))
    elif inspect.isfunction(value) or inspect.ismethod(value):
        signature = inspect.signature(value)
        parameters, has_result = signature.parameters, signature.return_annotation not in (None, "None")
        documented = get_section_entries(docstring, "Args")
    else:
        return []
    missing = [name for name in parameters if name not in documented | {"self"} and not name.startswith("_")]
    if has_result and not re.search(r"^(Returns|Yields):$", docstring, re.M):
        missing.append("Returns")
    return missing


def test_api_page_lists_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "reference" / "api.md").read_text(encoding="utf-8")))
    assert {name for namespace in NAMESPACES for name in get_public_objects(namespace)} - words == set()


def test_public_docstrings_document_arguments_and_results():
    objects = collect_documented_objects()
    assert {"manifoldmrf.denoise", "manifoldmrf.TVModel.energy", "manifoldmrf.samples.noisy"} <= set(objects)
    missing = {path: parts for path, value in objects.items() if (parts := find_undocumented_parts(value))}
    assert not missing, "\n".join(f"{path}: {', '.join(parts)}" for path, parts in missing.items())


def test_docstring_check_detects_omissions():
    def scale_values(values, factor) -> float:
        """Scale `values` by `factor`.

        Args:
            values: The input.

        Raises:
            factor: This entry is in another section.
        """

    assert find_undocumented_parts(scale_values) == ["factor", "Returns"]
    assert find_undocumented_parts(lambda: None) == ["docstring"]
