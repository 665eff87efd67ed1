"""Values that several packages must agree on. It imports nothing, so `--help` can read it."""

DEFAULT_ROUNDS = 25
MAX_PROMPT = 1_000_000  # Characters in one request.
LOOPBACK = ("127.0.0.1", "::1", "localhost")
MAX_LISTED = 128  # Chat Completions takes no more tools in one request.
MAX_SECRET = 32_000  # Characters.
NO_TOOL = "none"  # What a model answers, under constrained decoding, to call no tool.
OUTPUTS = "outputs"  # The folder in the home for the files that calls make.
MAX_SHOWN = 12_000  # Characters of a result that a model is shown whole.
USE_TOOL = "use_tool"
BUILDERS = ("make_tool", "fix_tool")
BUILT_INS = ("run_plan", "find_tools", USE_TOOL, *BUILDERS)
CONTEXT_TAG = "\n\n<context>\n"  # Divides the user's words from what the runtime adds to them.
# Copied figures are checked in texts of up to this length. Longer ones would make that slow.
MAX_CHECKED = 6000
