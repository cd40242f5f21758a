from ._cli import main
from ._install.package.use import keep_own_build

keep_own_build()
main(prog_name="opencode-permits")
