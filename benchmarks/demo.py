"""A burst of 20 calls in real opencode, drawn from the timestamps that the commands wrote."""

from tests.harness.probe import peak

from .lab import lab

CALLS, SECONDS, LIMIT, WIDTH = 20, 1.5, 3, 64


def burst(options):
    with lab() as it:
        host = it.host(options).start()
        calls = [host.shell(it.probe.command(f"{n + 1:02}", SECONDS)) for n in range(CALLS)]
        host.turn(it.model.script(calls))
        spans = it.probe.spans()
    first = min(start for start, _ in spans.values())
    return {name: (start - first, end - first) for name, (start, end) in sorted(spans.items())}


def draw(title, spans, scale):
    took = max(end for _, end in spans.values())
    print(
        f"\n{title}: {len(spans)} calls, {peak(spans.values())} at once at the peak, {took:.1f} s"
    )
    for name, (start, end) in spans.items():
        waited, ran = round(start * scale), round(end * scale) - round(start * scale)
        print(f"  call {name} {'·' * waited}{'█' * ran}")


if __name__ == "__main__":
    print("Running opencode twice…")
    runs = {
        "Without the plugin": burst(None),
        f'With "tool": {{"concurrency": {LIMIT}}}': burst({"tool": {"concurrency": LIMIT}}),
    }
    longest = max(end for spans in runs.values() for _, end in spans.values())
    for title, spans in runs.items():
        draw(title, spans, WIDTH / longest)
    print("\n  · waiting   █ running")
