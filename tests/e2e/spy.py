"""spy.py FILE ARGS…: the real command, with every frame that the sidecar hears copied to FILE."""

import sys
from pathlib import Path

from opencode_permits._cli import main
from opencode_permits._rpc.jsonrpc import Responder

receive = Responder.receive


async def copy_and_receive(self, frame):
    with Path(sys.argv[1]).open("ab") as file:  # noqa: ASYNC230
        file.write(frame + b"\n")
    await receive(self, frame)


Responder.receive = copy_and_receive
main(sys.argv[2:])
