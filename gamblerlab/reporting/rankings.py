"""A leaderboard in sentences, and as a table for a paper."""

from typing import TYPE_CHECKING

from gamblerlab.reporting import tables, verdicts

if TYPE_CHECKING:
    from gamblerlab.analysis.ranking import Leaderboard

BOLD = "Bold figures are those that no other method clearly beats."


def sentences(board: "Leaderboard") -> list[str]:
    methods, pairs = board.methods, board.pairs
    leaders = methods["name"][methods["best_rank"] == 1].tolist()
    if (pairs["verdict"] == "too few").all():
        lead = "The validation set is too small to rank the methods."
    elif len(leaders) == len(methods):
        lead = f"No method clearly beats another in {board.metric}."
    elif methods["worst_rank"][0] == 1:
        lead = f"{leaders[0]} clearly beats every other method in {board.metric}."
    elif len(leaders) == 1:
        lead = f"{leaders[0]} is the only method that no other clearly beats in {board.metric}."
    else:
        lead = (
            f"No method clearly beats {', '.join(leaders[:-1])} or {leaders[-1]} in {board.metric}."
        )
    clear = int((pairs["verdict"] == "better").sum())
    said = [
        lead,
        f"{clear:,} of {len(pairs):,} pairs differ clearly, "
        "with a 5% chance of any false claim among them.",
        _scope(board),
        board.basis.scored,
        board.basis.resampled,
    ]
    if methods["runs"].max() > 1:
        said.append(verdicts.each_seed(board.seeds, board.metric))
    return [*said, *board.notes]


def _scope(board: "Leaderboard") -> str:
    lone = board.methods["name"][board.methods["runs"] == 1].tolist()
    if len(lone) == len(board.methods):
        return (
            "With one run each, this ranks checkpoints, not methods: "
            "intervals cover the choice of images alone."
        )
    said = "Intervals cover training seeds and the choice of images."
    if paired := int(board.pairs["paired"].sum()):
        said += f" Seeds are paired in {paired:,} of the pairs."
    if lone:
        said += f" One run shows nothing of its own seeds' spread: {', '.join(lone)}."
    return said


def to_markdown(board: "Leaderboard") -> str:
    parts = [
        tables.markdown_table(*tables.leaderboard_rows(board)),
        tables.escape_markdown(" ".join([*board.sentences, BOLD])),
        tables.markdown_table(tables.pair_rows(board.pairs)),
    ]
    return "\n\n".join(parts) + "\n"


def to_latex(board: "Leaderboard") -> str:
    comments = [f"% {' '.join(each.split())}" for each in (*board.sentences[:5], BOLD)]
    return "\n".join([*comments, tables.latex_table(*tables.leaderboard_rows(board)), ""])
