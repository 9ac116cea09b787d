"""A table of measured ratios beside their targets."""


def heading() -> None:
    print("| Work | Erstwhile | Compared with | Ratio | Target |\n|---|---|---|---|---|", flush=True)


def row(
    work: str, ours: str, other: str, ratio: float, *, least: float | None = None, most: float | None = None
) -> None:
    target = f"at least {least:g}" if least else f"at most {most:g}" if most else ""
    missed = ", **missed**" if (least and ratio < least) or (most and ratio > most) else ""
    print(f"| {work} | {ours} | {other} | {ratio:.2f} | {target}{missed} |", flush=True)
