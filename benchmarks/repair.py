"""How much of the AP that label noise costs do automatic fixes win back?

python benchmarks/repair.py aquarium repair --steps 600
"""

import argparse
from pathlib import Path

import gamblerlab

LIKELIER_THAN_NOT = 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a training and a validation split")
    parser.add_argument("out", type=Path, help="called again with this folder, it continues")
    parser.add_argument("--rate", type=float, default=0.4)
    parser.add_argument("--steps", type=int, default=600, help="of the runs that are compared")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    data, out = options.data, options.out
    settings = {"preset": "thesis-small", "schedule.steps": options.steps}
    settings |= {"gambler.enabled": False, "validation.every": 0}

    noisy, fixed = out / "noisy.json", out / "fixed.json"
    gamblerlab.make_noisy_dataset(data, noisy, rate=options.rate, overwrite=True)
    errors = gamblerlab.find_label_errors(
        noisy,
        work=out,
        noise_logs=noisy.with_suffix(".changes.csv"),
        settings={"preset": "thesis-small"},
    )
    errors.save(out / "errors", overwrite=True)
    findings = out / "errors/findings.csv"
    fixes = gamblerlab.fix_labels(
        noisy, findings, fixed, min_probability=LIKELIER_THAN_NOT, overwrite=True
    )
    print(*errors.sentences, *fixes.sentences, sep="\n", flush=True)

    runs = {}
    for name, labels in {"clean": data, "noisy": noisy, "fixed": fixed}.items():
        runs[name] = [out / f"{name}-seed{seed}" for seed in range(options.seeds)]
        for seed, run in enumerate(runs[name]):
            gamblerlab.train(labels, run, val=data, settings=settings | {"seed": seed}, resume=True)
    print(gamblerlab.leaderboard(data, runs).methods.to_string())
    for name in ("clean", "fixed"):
        print(
            f"{name} against noisy:", gamblerlab.compare(data, runs["noisy"], runs[name]).headline
        )


if __name__ == "__main__":
    main()
