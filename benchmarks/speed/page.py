"""The figures as the tables and the chart of docs/speed.md."""

from collections.abc import Mapping, Sequence
from html import escape
from statistics import median
from typing import Any

from benchmarks.pages import ROOT, fill_page, table
from benchmarks.speed.contest import DEMUR
from benchmarks.speed.review import STORED, shares_kept
from benchmarks.speed.scaling import COUNTS

Results = Mapping[str, Any]


def write_page(results: Results) -> None:
    ranked = sorted(results["contest"].items(), key=lambda item: -median(item[1]["per_second"]))
    rows = [
        [
            name,
            _spread(r["per_second"], 0),
            _spread(r["p99_ms"], 1),
            _spread(r["lone_ms"], 2),
            f"{sum(r['failed']):.0f}",
        ]
        for name, r in ranked
    ]
    limit = f"{results['in_process']['limit_per_second']:,.0f}"
    rows.append(["The limit: decode and graph, no HTTP, no load generator", limit, "", "", ""])
    header = ["Server", "Requests a second", "p99, ms", "Lone median, ms", "Failed"]
    parts = {"contest": table(header, rows), "more": _more(results), "scaling": _scaling(results)}
    fill_page("speed", parts | {"pretrained": _pretrained(results)})
    rates = {name: median(each["per_second"]) for name, each in ranked}
    (ROOT / "docs" / "images" / "speed.svg").write_text(_bars(rates))


def _spread(values: Sequence[float], digits: int, unit: str = "") -> str:
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle}{unit} ({low}-{high})"


def _pretrained(results: Results) -> str:
    rows = []
    for backbone, found in results["pretrained"].items():
        rates = {name: each["per_second"] for name, each in found["contest"].items()}
        ours, peer = rates.pop(DEMUR), max(rates.values(), key=median)
        ratios = [first / second for first, second in zip(ours, peer, strict=True)]
        name = f"{backbone}, {found['size']} px, depth {found['depth']}, {found['precision']}"
        rows.append([name, _spread(ours, 1), _spread(peer, 1), _spread(ratios, 2)])
    return table(["Backbone", "demur, requests a second", "Mosec", "Ratio"], rows)


def _more(results: Results) -> str:
    timed, worker = results["in_process"], results["endurance"]
    heads, t = timed["heads"], timed["camera"]

    def batch(name: str) -> str:
        shares = [100 * (each[name] / each["backbone_ms"] - 1) for each in heads]
        return f"{median(each[name] for each in heads):.2f} ms, {_spread(shares, 1, '% more')}"

    backbone = median(each["backbone_ms"] for each in heads)
    return table(
        ["What", "demur", "Against"],
        [
            [
                "A batch of 16 with every head and score",
                batch("scores_ms"),
                f"the bare backbone: {backbone:.2f} ms",
            ],
            ["The same, with decisions and Answers built", batch("answers_ms"), "the same"],
            [
                "`predict` on a 1080p array, 30 frames a second",
                f"median {t['camera_ms']:.1f} ms, p99 {t['camera_p99_ms']:.1f} ms",
                f"Pillow's resize and the bare float32 graph: median {t['camera_plain_ms']:.1f} ms",
            ],
            [
                "The same frame as a `.npy` body over loopback, back to back",
                "median {:.1f} ms, p99 {:.1f} ms".format(*worker["raw_frame_ms"]),
                "",
            ],
            *(
                [
                    f"A 12-megapixel JPEG of {jpeg['megabytes']:.1f} MB to the graph's input",
                    f"{jpeg['demur_ms']:.0f} ms",
                    f"a full decode: {jpeg['decode_ms']:.0f} ms; "
                    f"with a resize: {jpeg['decode_and_resize_ms']:.0f} ms",
                ]
                for jpeg in timed["large_jpegs"]
            ),
            ["From the command to ready, one worker", f"{worker['ready_seconds']:.1f} s", ""],
            [
                "Resident memory of that worker and its supervisor",
                f"{worker['megabytes'][-1]} MB after {worker['requests'][-1]:,} mixed requests",
                f"itself at the start: {worker['megabytes'][0]} MB after {worker['requests'][0]:,}",
            ],
            *_review(results["review"], results["leasing"]),
        ],
    )


def _review(results: Results, lease_ms: list[float]) -> list[list[str]]:
    few, many = lease_ms
    traffic = {
        "no_case": "images that need no case",
        "serving": f"all of `blood/test`, where {results['needing_a_case']:.0%} need one",
    }
    return [
        *(
            [
                f"`--review` on {images}",
                _spread(shares_kept(results[name]), 2, " of the requests"),
                f"{median(results[name]['plain']['per_second']):,.0f} a second",
            ]
            for name, images in traffic.items()
        ),
        [f"A lease among {STORED[1]:,} cases", f"{many:.1f} ms", f"{STORED[0]:,}: {few:.1f} ms"],
    ]


def _scaling(results: Results) -> str:
    rows = (
        [f"`demur {name}`", *(f"{s} s, {m:,} MB" for s, m in zip(*each.values(), strict=True))]
        for name, each in results["scaling"].items()
    )
    return table(["Command", *(f"{count:,} images" for count in COUNTS)], rows)


def _bars(rates: Mapping[str, float]) -> str:
    scale, height = 380 / max(rates.values()), 26 * len(rates) + 44
    bars = [
        f'<text x="290" y="{y + 14}" text-anchor="end">{escape(name)}</text>'
        f'<rect x="300" y="{y}" width="{rate * scale:.0f}" height="19" '
        f'fill="{"#1f6f8b" if name == DEMUR else "#aab4bb"}"/>'
        f'<text x="{306 + rate * scale:.0f}" y="{y + 14}">{rate:,.0f}</text>'
        for y, (name, rate) in zip(range(36, height, 26), rates.items(), strict=False)
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 {height}" '
            'font-family="sans-serif" font-size="13" fill="#1c2429">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            '<text x="300" y="22" font-weight="bold">Requests a second, median</text>',
            *bars,
            "</svg>\n",
        ]
    )
