"""Values that several packages must agree on. It imports nothing, so `--help` can read it."""

DEFAULT_ROUNDS = 25
MAX_LISTED = 128  # Chat Completions takes no more tools in one request.
OUTPUTS = "outputs"  # The folder in the home for the files that calls make.
BUILDERS = ("make_tool", "fix_tool")
BUILT_INS = ("run_plan", "find_tools", "use_tool", *BUILDERS)
CONTEXT_TAG = "\n\n<context>\n"  # Divides the user's words from what the runtime adds to them.
