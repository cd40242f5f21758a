"""The base of every model that is read from a config file or the socket."""

import os
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

MAX_NAME = 256
# The largest delay that a JavaScript timer takes, and ample for any count.
MAX_NUMBER = 2**31 - 1

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Count = Annotated[int, Field(ge=0, le=MAX_NUMBER)]


class Model(BaseModel):
    """Strict, because a `true` or a misspelt key that passed would mean no limit."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        defer_build=True,
        extra="forbid",
        frozen=True,
        strict=True,
        # To read them, pydantic parses each class's source, which would be a tenth of the sidecar's
        # start. Only scripts/generate.py needs them.
        use_attribute_docstrings="_OPENCODE_PERMITS_DESCRIBE" in os.environ,
    )


class Answer(Model):
    """Built by the sidecar, under Python's names, and sent under JSON's."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)
