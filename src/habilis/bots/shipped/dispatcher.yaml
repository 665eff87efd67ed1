title: Dispatcher
description: Hands each request to the bot whose job it is.
intro: Ask about the house, a meeting or a meal.
sample: 豚肉野菜炒めを４人前作って
sample2: リビングの電気を付けて、写真を撮影して、電気を消して
agents: [home, cal, cook]
hand_back: true
prompt:
  - "Call categorize to hand the person's request, whole and in their words, to one of these bots:"
  - "{agents}"
  - If it needs several, choose the bot for the first part. That bot will hand the rest back.
  - If none fits, or the one that fits has just handed it back, say so yourself.

functions:
  - name: categorize
    description: Hand the request to a bot.
    parameters:
      type: object
      properties:
        category: {type: string}
        question: {type: string, description: The request}
      required: [category, question]

actions:
  categorize:
    type: emit
    emit_method: switch_session
    emit_data: {agent: "{category}", message: "{question}"}
