import io
import warnings

import matplotlib
import numpy as np

from gamblerlab.plots import counts


def heights(patch):
    return patch.get_data().values[::2].tolist()


def test_classes_are_sorted_and_their_names_stay_text():
    names = ["a$b$", "unused", "$\\frac$", "猫", "<b>"]
    settings = dict(matplotlib.rcParams)
    ax = counts.instances_per_class({"name": names, "instances": [5, 0, 900, 2, 7]})
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # as for a glyph that the font lacks
        ax.figure.savefig(io.BytesIO())
    assert heights(ax.patches[0]) == [900, 7, 5, 2]
    labels = [label.get_text() for label in ax.get_xticklabels()]
    assert labels[:3] == ["$\\frac$", "<b>", "a$b$"]
    assert labels[3] in ("猫", "\\u732b")
    assert dict(matplotlib.rcParams) == settings


def test_before_and_after_marks_the_rare_classes():
    table = {"name": ["a", "b"], "before": [4, 40], "after": [2, 36], "target": np.array([2, None])}
    assert list(map(heights, counts.before_and_after(table).patches)) == [[40, 4], [36, 0], [0, 2]]


def test_categories_per_image_are_shares():
    ax = counts.categories_per_image({"categories": [0, 1, 2], "images": [0, 1, 3]})
    assert [bar.get_height() for bar in ax.patches] == [0, 25, 75]
