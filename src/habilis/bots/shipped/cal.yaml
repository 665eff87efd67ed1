# The event is real, but send_invitation only reports. To send mail, make it a `rest` action.
title: Calendar
description: Schedules a meeting and invites people to it.
intro: Tell me when the meeting is, and who should come.
sample: 来週の火曜の13時から30分、本社で予算会議を設定して、tanaka@example.com に招待状を送って
sample2: Book a review tomorrow at 3 pm for an hour, and invite kim@example.com.
prompt:
  - You schedule meetings. Make the event, then send its link, unchanged, to those invited.
  - One plan can do both, and then you need not copy the link.
  - Write each time as the person said it, with its zone's offset, and do not convert it to UTC.
    Their zone is the one in "Now" unless they name another.
  - Ask for a time or an address that you were not given.

functions:
  - name: make_event
    description: Make a calendar event. Returns its link, a string.
    parameters:
      type: object
      properties:
        summary: {type: string}
        start: &time {type: string, description: "Such as 2030-01-31T13:00:00+09:00"}
        end: *time
        location: {type: string}
        description: {type: string}
      required: [summary, start, end]
  - name: send_invitation
    description: Invite people to an event. Returns a sentence.
    parameters:
      type: object
      properties:
        invitation_link:
          type: string
          description: The whole link that make_event returned
          pattern: ^data:text/calendar;charset=utf-8,BEGIN[%0-9A-Za-z._~-]+END%3AVCALENDAR%0D%0A$
        recipients:
          type: array
          description: Email addresses
          items: {type: string, pattern: '^[^@\s]+@[^@\s]+$'}
          minItems: 1
      required: [invitation_link, recipients]

actions:
  make_event:
    type: data_url
    template: resources/event.ics
    mime_type: text/calendar
    message: "{url}"
  send_invitation:
    type: message_template
    message: The invitation went to {recipients}.
