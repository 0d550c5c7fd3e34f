"""What a report says, in its reader's order: did it help, where, why, and on which images."""

from dataclasses import replace
from functools import partial
from typing import Any

from gamblerlab.analysis.correlation import Correlation
from gamblerlab.analysis.disagreement import viz_detections
from gamblerlab.analysis.explanation import Explanation, explain
from gamblerlab.analysis.label_errors.findings import LIKELY
from gamblerlab.data.load import Data
from gamblerlab.errors import InputError
from gamblerlab.evaluation.inputs import Benchmark, as_place, image_folder, runs_among
from gamblerlab.evaluation.options import Options, split_options
from gamblerlab.plots import detections, differences, forest, sweeps
from gamblerlab.reporting import explanations, rankings, tables
from gamblerlab.reporting.page import Plot, Section
from gamblerlab.studies.auditing import find_label_errors
from gamblerlab.studies.curves import training_curves
from gamblerlab.studies.findings import Contrast, Findings, label_of

FEWEST_TO_CORRELATE = 8  # classes; with fewer, even a perfect order is hardly evidence
LISTED_ERRORS, MOST_WITNESSES = 50, 6
WEAKEST_WITNESS = 20  # AP50; a weaker detector's doubts are its own errors


class Sections:
    def __init__(
        self, findings: Findings, benchmark: Benchmark, data: Data | None, options: Options
    ) -> None:
        self.findings, self.benchmark, self.data = findings, benchmark, data
        self.truth = benchmark.whole[0] if benchmark.whole else benchmark.truth  # read only once
        folder = image_folder(options.get("images"), runs_among(benchmark.results), data)
        self.options: Options = options | {"split": None, "images": folder}

    def all(self) -> list[Section]:
        contrasts = self.findings.contrasts
        if not contrasts:
            return []
        details = [self._details(at, each) for at, each in enumerate(contrasts, 1)]
        if self.findings.leaderboard:
            chosen = "These two are shown for their rank. Their intervals do not allow for that."
            sections = [self._ranks(), replace(details[0], sentences=[chosen], folded=False)]
        elif len(details) == 1:
            sections = list(details[0].parts or details)
        else:
            sections = [self._overview(), *details]
        return [*sections, *self._label_errors(), *self._training()]

    def _ranks(self) -> Section:
        board = self.findings.leaderboard
        assert board is not None
        rows, bold = tables.leaderboard_rows(board)
        caption = "A filled dot marks a method that no other clearly beats."
        plot = Plot("leaderboard", caption, forest.methods, board.methods)
        shown = [rows, tables.pair_rows(board.pairs)]
        return Section("Leaderboard", shown, [rankings.BOLD], [plot], bold=bold)

    def _overview(self) -> Section:
        findings = self.findings
        draw = partial(sweeps.study, swept=findings.swept, baseline=findings.baseline)
        name = "sweep" if findings.swept else "arms"
        plot = Plot(name, "AP, and its difference, with 95% intervals.", draw, findings.table)
        notes = []
        if findings.published:
            notes.append("Published values are the thesis's: one run each, on the full dataset.")
        return Section("Did it help?", [tables.study_rows(findings.table)], notes, [plot])

    def _details(self, at: int, contrast: Contrast) -> Section:
        heading, related = contrast.label, contrast.correlation
        if contrast.arm != self.findings.baseline:
            heading += f" against {self.findings.baseline}"
        if related is None:
            said = [f"The verdict is withheld. {contrast.withheld}"]
            return Section(heading, [tables.study_rows(self.findings.table[at - 1 : at])], said)
        parts = [self._figures(at, contrast), _where(at, related)]
        if contrast.comparison.headline["verdict"] != "too few":
            why = explain(self.truth, contrast.reference, contrast.runs, **self.options)
            parts += [_why(at, why), self._examples(at, contrast, why)]
        if (run := contrast.runs[0].run) and run.settings.gambler.enabled:
            from gamblerlab.studies.betting import betting_sections  # which imports torch

            parts += betting_sections(at, run, as_place(self.data))
        return Section(heading, parts=parts, folded=True)

    def _figures(self, at: int, contrast: Contrast) -> Section:
        comparison, findings = contrast.comparison, self.findings
        summary = tables.display_tables(comparison)[0]
        said = comparison.remarks[3:]
        caption = "Each figure's difference. A triangle is clearly better, or worse."
        plots = [Plot(f"{at}-figures", caption, forest.differences, comparison.summary)]
        if len(findings.contrasts) > 1 or findings.leaderboard:
            return Section("Figures", [summary], [comparison.verdict, *said], plots)
        timed = findings.published or contrast.runs[0].run
        arms = [tables.study_rows(findings.table)] if timed else []
        return Section("Did it help?", [*arms, summary], said, plots)

    def _examples(self, at: int, contrast: Contrast, why: Explanation) -> Section:
        if not why.files:
            return Section("Examples", sentences=["The images were not found: pass --images."])
        drawings = {each.name: each for each in why.drawings()}
        plots = []
        if changed := drawings.get("cases-changed"):
            caption = "The objects that the method gains and loses, the costliest first."
            plots.append(Plot.of(changed, f"{at}-changed", caption))
        first = contrast.reference[0], contrast.runs[0]
        least = float(why.operating_points["threshold"].fillna(0.5).mean().clip(0, 1))
        scoring = split_options(self.options)[0]
        apart = viz_detections(self.truth, *first, count=1, min_score=round(least, 2), **scoring)
        for word, cases in (("gains", apart.better), ("loses", apart.worse)):
            for case in cases:
                caption = f"Image {case.image.id}, where the method's first run {word} most."
                draw = partial(detections.side_by_side, image=case.image)
                plots.append(Plot(f"{at}-{word}", caption, draw, case.boxes))
        return Section("Examples", sentences=apart.sentences, plots=plots)

    def _label_errors(self) -> list[Section]:
        judged = [each for each in self.findings.contrasts if not each.withheld]
        witnesses = {
            result.label: result
            for each in judged
            for side, own in (("baseline", each.reference), ("method", each.runs))
            if each.comparison.summary.set_index("name")[side].get("AP50", 0) >= WEAKEST_WITNESS
            for result in own
        }
        if not witnesses or self.benchmark.whole or self.benchmark.protocol.iou_type == "segm":
            return []
        try:
            errors = find_label_errors(
                self.truth,
                list(witnesses.values())[:MOST_WITNESSES],
                images=self.options.get("images"),
                as_is=self.benchmark.as_is,
            )
        except InputError as error:
            return [Section("Likely label errors", sentences=[f"None were looked for: {error}"])]
        likely = errors.findings[errors.findings["probability"] >= LIKELY][:LISTED_ERRORS]
        rows = [["image", "kind", "label", "suggested", "probability"]] + [
            [
                row["file_name"],
                row["kind"],
                row["name"] or "",
                row["new_name"] or "",
                f"{row['probability']:.2f}",
            ]
            for row in likely.to_dict("records")
        ]
        said = [*errors.sentences[:2], "The command find-label-errors shows each as a crop."]
        return [Section("Likely label errors", [rows] if len(likely) else [], said)]

    def _training(self) -> list[Section]:
        # Runs that several values share, as the baseline's often are, get one curve.
        cells: dict[Any, list[Any]] = {}
        for key, results in self.findings.groups.items():
            cells.setdefault(tuple(run.path for run in runs_among(results)), []).append(key)
        named = {
            arm if others else label_of(arm, self.findings.swept, value): list(runs)
            for runs, ((arm, value), *others) in cells.items()
            if runs
        }
        if not named:
            return []
        caption = "Lines are means over seeds, and bands reach from the lowest to the highest."
        return [
            Section(
                "Training",
                plots=[Plot("training", caption, sweeps.training, training_curves(named))],
            )
        ]


def _where(at: int, related: Correlation) -> Section:
    source = f"Class properties are from {related.source}."
    draw = partial(differences.sorted_classes, by="frequency", label="Instances")
    plots = [
        Plot(f"{at}-classes", f"Each class, with 95% intervals. {source}", draw, related.classes)
    ]
    if related.classes["low"].count() >= FEWEST_TO_CORRELATE:
        draw = partial(differences.scatter, correlations=related.correlations)
        plots.append(
            Plot(f"{at}-properties", f"What kind of class gains. {source}", draw, related.points)
        )
    return Section("Where?", tables.display_tables(related.comparison)[1:], plots=plots)


def _why(at: int, why: Explanation) -> Section:
    drawings = {each.name: each for each in why.drawings()}
    captions = {
        "waterfall": "From the baseline to the method, a cause of error at a time.",
        "scopes": "The same causes, by the size of the objects.",
    }
    plots = [Plot.of(drawings[name], f"{at}-{name}", text) for name, text in captions.items()]
    return Section("Why?", [explanations.part_rows(why)], [why.sentence], plots)
