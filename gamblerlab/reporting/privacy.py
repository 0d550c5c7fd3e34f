"""A page that is sent to others must not say where files lie on its author's machine."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path


def without_folders(paths: Iterable[Path]) -> Callable[[str], str]:
    """A function that cuts each of these paths, in any text, to the end that tells it apart."""
    spelt = {
        form
        for path in paths
        for form in (path, Path(os.path.abspath(path)), path.resolve())  # noqa: PTH100
        if form.is_absolute() or ".." in form.parts
    }
    ends = {}
    for path in spelt:
        rivals = [each for each in spelt if each.resolve() != path.resolve()]
        depth = 1
        while depth < 3 and any(each.parts[-depth:] == path.parts[-depth:] for each in rivals):
            depth += 1
        ends[str(path)] = "/".join(path.parts[1:][-depth:])
    for path in spelt:  # for the files beside them
        if len(path.parts) > 2:
            ends.setdefault(f"{path.parent}/", "")
    pattern = "|".join(map(re.escape, sorted(ends, key=len, reverse=True)))
    return lambda text: re.sub(pattern, lambda found: ends.get(found[0], ""), text)
