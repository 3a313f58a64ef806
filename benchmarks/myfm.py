"""`bayes` and `blend` compared with myFM, the most accurate peer."""

import halfstar as hs
from benchmarks.harness import THREAD_COUNT, MarkdownTable, filter_labels, format_seconds, run_peer
from benchmarks.inputs import DEFAULT_SPLIT, load_split, write_split_files

# The data set and split, by row label.
CASES = {name: (name, DEFAULT_SPLIT) for name in ("u1", "ml-1m", "MovieTweetings", "FilmTrust", "Amazon")}
CASES["Amazon, by time"] = "Amazon", "time:0.2"


def run_suite(row_pattern: str) -> None:
    table = MarkdownTable("RMSE (seconds) beside myFM", "ratings", "myFM", "bayes", "blend", "blend's best member")
    hs.Blend().fit(hs.simulate(2_000))  # compiles the kernels
    for label in filter_labels(CASES, row_pattern):
        train_set, test_set = load_split(*CASES[label])
        result = hs.evaluate(train_set, ["blend", *hs.Blend()._submodels], test=test_set, threads=THREAD_COUNT)
        best_member_rmse = min(metrics["rmse"] for metrics in result.models[1:])
        peer_result = run_peer("myfm", *write_split_files(*CASES[label]))
        table.print_row(
            label,
            _format_cell(peer_result["rmse"], peer_result["fit_seconds"] + peer_result["predict_seconds"]),
            *(_format_cell(result[spec]["rmse"], result.run.seconds[spec]) for spec in ("bayes", "blend")),
            f"{best_member_rmse:.4f}",
        )


def _format_cell(rmse: float, seconds: float) -> str:
    return f"{rmse:.4f} ({format_seconds(seconds)})"
