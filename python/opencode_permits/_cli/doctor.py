"""`doctor`: print the checks' findings and the limits that would suit this machine."""

import json

import click

from .output import json_option, print_json, say, tell


@click.command(short_help="Find faults in the set-up, and suggest limits.")
@json_option
def doctor(as_json: bool) -> None:
    """Check opencode, the config, the sidecar and model servers, and suggest limits.

    Exits with 1 if it finds a fault.
    """
    from .._install.doctor import findings, suggested_options

    found, suggested = list(findings(tell)), suggested_options()
    if as_json:
        print_json({"checks": [finding._asdict() for finding in found], "suggested": suggested})
    else:
        for finding in found:
            say(f"{finding.status:<5} {finding.check}: {finding.detail}")
            if finding.fix:
                say(f"      fix: {finding.fix}")
        say('\nTo have the limits found for you, use these options:\n  {"auto": true}')
        members = (f'    "{name}": {json.dumps(value)}' for name, value in suggested.items())
        say("Or, for fixed numbers that suit this machine:\n  {\n" + ",\n".join(members) + "\n  }")
    if any(finding.status == "fault" for finding in found):
        raise SystemExit(1)
