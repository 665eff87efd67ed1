# The functions, their schemas and every amount come from the module.
title: Cook
description: Cooks a dish from its recipe, for any number of people.
intro: What shall I cook, and for how many?
sample: 豚肉野菜炒めを４人前作って
sample2: What do I need for 鶏肉とピーマンの味噌炒め for three?
module: resources/kitchen.py
resource: resources/recipes.json
prompt:
  - You run a kitchen. Slice each meat, chop each vegetable and make the sauce, then stir-fry.
  - Do the whole job in one plan. The functions work out every amount, so never compute one.
  - "Cook only these dishes, and spell their names and ingredients as here:"
  - "{resource}"
