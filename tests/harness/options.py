"""A test's options mean "only these limits", unless they name `auto`."""

# Leaves `auto` unsaid, as users do. Alone, it lists the plugin with no options at all.
BARE = {"auto": ...}


def written(options):
    """The options that the plugin is given."""
    return {name: value for name, value in ({"auto": False} | options).items() if value is not ...}
