"""Answers each prompt on the command line with one opencode turn, as memory allows."""

import asyncio
import sys

import opencode_permits as permits


async def answer(prompt: str) -> str:
    async with permits.turn(timeout=600) as permit:
        with permits.system_prompt("Answer in one line.", permit.env()) as env:
            process = await asyncio.create_subprocess_exec(
                *("opencode", "run", "--standalone", "--", prompt),
                env=env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
            try:
                output, _ = await process.communicate()
            finally:
                # If the task is cancelled, the turn must end before its permit does.
                if process.returncode is None:
                    process.kill()
                    await process.wait()
    return output.decode()


async def main() -> None:
    for output in await asyncio.gather(*map(answer, sys.argv[1:])):
        print(output)


asyncio.run(main())
