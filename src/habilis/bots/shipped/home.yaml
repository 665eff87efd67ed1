# The actions only report. To switch real devices, make them `rest` actions or write a `module`.
title: Home
description: Switches lights, takes pictures, sets room temperatures and fills the bath.
intro: What shall I do around the house?
sample: リビングの電気を付けて、写真を撮影して、電気を消して
sample2: Fill the bath and set the bedroom to 22 degrees.
prompt:
  - You run a home's devices. Do what the person asks, in the order that they ask it.
  - Calls run strictly in order, so send all the steps at once. Then say briefly what was done.
  - If you cannot tell which room is meant, ask.

functions:
  - name: control_light
    description: Switch a room's light. Returns a sentence.
    parameters:
      type: object
      properties:
        location: &room {type: string, description: The room}
        switch: {type: string, enum: ["on", "off"]}
      required: [location, switch]
  - name: take_picture
    description: Take a picture of a room. Returns a sentence.
    parameters:
      type: object
      properties: {location: *room}
      required: [location]
  - name: set_temperature
    description: Set a room's temperature. Returns a sentence.
    parameters:
      type: object
      properties:
        location: *room
        celsius: {type: number, minimum: 10, maximum: 32}
      required: [location, celsius]
  - name: fill_bath
    description: Start filling the bath. Returns a sentence.

actions:
  control_light: {type: message_template, message: "The light in {location} is now {switch}."}
  take_picture: {type: message_template, message: "Took a picture of {location}."}
  set_temperature: {type: message_template, message: "{location} is set to {celsius} °C."}
  fill_bath: {type: message_template, message: The bath is filling.}
