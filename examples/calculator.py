"""An agent over four plain functions. Set a provider's key, or HABILIS_MODEL, and run it."""

from habilis import Agent


def add(a: float, b: float) -> float:
    return a + b


def subtract(a: float, b: float) -> float:
    return a - b


def multiply(a: float, b: float) -> float:
    return a * b


def divide(a: float, b: float) -> float:
    return a / b


tools = [add, subtract, multiply, divide]
agent = Agent(instructions="Do all arithmetic with the tools.", tools=tools, library=False)
conversation = None
for request in ["3と5を足して", "それを2倍して", "20+6*7-35", "1を0で割って"]:
    result = agent.run_sync(request, conversation=conversation)
    conversation = result.conversation
    print(f"> {request}\n{result.answer}")
