"""Names in the tables that analyses return and plots draw."""

SIDES = ["x", "y", "width", "height"]
CORNERS = ["x0", "y0", "x1", "y1"]
UPPER_BOUND = "upper bound"
MEASURES = ("instances_per_image", "cpl", "scale", "neighbours", "clutter")
LABELS = {
    "instances": "Instances",
    "instances_per_image": "Instances per image that has the class",
    "scale": "Mean box area (% of the image)",
    "cpl": "Chance performance of localization (%)",
    "neighbours": "Overlapping neighbours per instance",
    "clutter": "Clutter (log2 of the first hit's rank)",
}
