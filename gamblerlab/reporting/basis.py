"""What a set of intervals rests on, as facts and as sentences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gamblerlab.evaluation.bootstrap import Draws

_RESAMPLED = {
    "images": "No dependence between images was {why}, so each is resampled on its own.",
    "twins": "Twins of one image are resampled together, as {count:,} sources.",
    "blocks": "Neighbouring images' errors are correlated, so they are resampled in {count:,} "
    "blocks of about {size:,.0f}. That speaks of more frames from these cameras; for new ones, "
    "pass --cluster-by video.",
    "videos": "The images are frames of {count:,} videos or scenes, which are resampled whole. "
    "That speaks of new ones.",
    "given": "Images are resampled in the {count:,} clusters that you named.",
}


@dataclass(frozen=True)
class Basis:
    split: str
    images: int
    instances: int
    resamples: int
    unit: str  # what is resampled: a key of `_RESAMPLED`
    clusters: int
    looked: bool = True  # for dependence

    @classmethod
    def of(cls, draws: "Draws") -> "Basis":
        truth, clusters = draws.truth, draws.clusters
        counts = len(truth.files), len(draws.figures[0].boxes), draws.resamples
        return cls(truth.split.name, *counts, clusters.kind, clusters.count, clusters.looked)

    @property
    def scored(self) -> str:
        return f"Scored on {self.split}: {self.images:,} images and {self.instances:,} true boxes."

    @property
    def resampled(self) -> str:
        why = "found" if self.looked else "looked for"
        return _RESAMPLED[self.unit].format(
            count=self.clusters, size=self.images / self.clusters, why=why
        )

    def to_json(self) -> dict[str, Any]:
        clusters = {"unit": self.unit, "count": self.clusters, "summary": self.resampled}
        facts = {
            name: getattr(self, name) for name in ("split", "images", "instances", "resamples")
        }
        return facts | {"clusters": clusters}
