"""The agent makes a quote tool, asks once for its package and hosts, and then reuses it.

Set a provider's key, or HABILIS_MODEL, and run it. Run it again and nothing is built or asked.
"""

from habilis import Agent, Question


def ask(question: Question) -> bool:
    return input(f"{question.text}\nAllow? [y/N] ").strip().lower() == "y"


agent = Agent(approve=ask)
for request in ["yfinanceを使って、AAPLの現在の株価を教えて", "トヨタは？"]:
    result = agent.run_sync(request)
    print(f"> {request}\n{result.answer}\n({result.usage.model_calls} model calls)")
