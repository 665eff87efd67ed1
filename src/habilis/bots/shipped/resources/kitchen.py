"""A make-believe kitchen. No function takes an amount: each comes from the recipe."""

import json
from pathlib import Path

_RECIPES = json.loads(Path(__file__).with_name("recipes.json").read_bytes())


def read_recipe(dish: str, servings: int) -> dict[str, dict[str, str]]:
    """The amounts for that many people: "meat", "vegetables" and "sauce", each by ingredient."""
    if dish not in _RECIPES:
        raise ValueError(f"There is no recipe for {dish}, only for: {', '.join(_RECIPES)}.")
    if servings < 1:
        raise ValueError("There must be at least one serving.")
    recipe = _RECIPES[dish]
    factor = servings / recipe["servings"]
    return {
        part: {name: _scaled(amount, factor) for name, amount in recipe[part].items()}
        for part in ("meat", "vegetables", "sauce")
    }


def slice_meat(dish: str, servings: int, meat: str) -> str:
    """Slice one of the dish's meats. Returns a label for what is ready."""
    return f"sliced {_portion(read_recipe(dish, servings)['meat'], meat)}"


def chop_vegetable(dish: str, servings: int, vegetable: str) -> str:
    """Chop one of the dish's vegetables. Returns a label for what is ready."""
    return f"chopped {_portion(read_recipe(dish, servings)['vegetables'], vegetable)}"


def make_sauce(dish: str, servings: int) -> str:
    """Mix the dish's sauce. Returns a label for what is ready."""
    sauce = read_recipe(dish, servings)["sauce"]
    return f"sauce of {', '.join(_portion(sauce, name) for name in sauce)}"


def stir_fry(dish: str, servings: int, prepared: list[str]) -> str:
    """Finish the dish. `prepared` has the label of every meat and vegetable, and of the sauce."""
    recipe = read_recipe(dish, servings)
    needed = {name: slice_meat(dish, servings, name) for name in recipe["meat"]}
    needed |= {name: chop_vegetable(dish, servings, name) for name in recipe["vegetables"]}
    needed["the sauce"] = make_sauce(dish, servings)
    if missing := [name for name, label in needed.items() if label not in prepared]:
        raise ValueError(f"Not yet prepared for {servings}: {', '.join(missing)}.")
    # A plan gives this to the person as it is, so it is in the recipes' language.
    portions = [_portion(amounts, name) for amounts in recipe.values() for name in amounts]
    return f"✓ {dish} ({servings} 人前): {', '.join(portions)}"


def _scaled(amount: str, factor: float) -> str:
    number, unit = amount.split()
    return f"{round(float(number) * factor, 2):.12g} {unit}"


def _portion(amounts: dict[str, str], name: str) -> str:
    if name not in amounts:
        raise ValueError(f"{name} is not one of: {', '.join(amounts)}.")
    return f"{name} {amounts[name]}"
