"""Counting working days and working hours."""

from datetime import date, datetime, time, timedelta
from itertools import count, islice
from random import Random

from ..jobs import Draw, worded


def working_days(after: date, number: int, closed: list[date]) -> list[date]:
    days = (after + timedelta(offset) for offset in count(1))
    return list(islice((day for day in days if day.weekday() < 5 and day not in closed), number))


def some_weekday(random: Random) -> date:
    return random.choice(working_days(date(2026, 1, 4), 400, []))


def japanese(day: date) -> str:
    return f"{day.year}年{day.month}月{day.day}日"


def english(day: date) -> str:
    return f"{day:%B} {day.day}, {day.year}"


@worded(
    "{start}に受注した案件の納期が{days}営業日後です。何月何日になりますか？受注日は数えません。"
    "うちの休みは土日と{closed}だけで、ほかは祝日でも営業します。",
    "工場から「{start}の翌稼働日を1日目として、{days}日目に出荷します」と連絡がありました。"
    "工場が止まるのは土曜・日曜と{closed}のみ（それ以外の祝日は稼働）です。出荷日を教えて。",
    "審査の回答期限を知りたいです。受付は{start}で、当日を含めず窓口が開いている日で数えて"
    "{days}日目が期限。閉まるのは週末と{closed}で、これ以外の休みは祝日も含めてありません。",
    "{start}に契約して、次の出勤日から作業に入ります。実働{days}日かかるとすると最終日はいつ？"
    "土日と{closed}は休み、その他の平日は祝日でも出ます。",
)
def delivery_date(random: Random) -> Draw:
    start, days = some_weekday(random), random.randint(35, 95)
    closed = sorted(random.sample(working_days(start, days, []), random.randint(3, 5)))
    values = {"start": japanese(start), "days": days, "closed": "、".join(map(japanese, closed))}
    return Draw(values, (working_days(start, days, closed)[-1],))


@worded(
    "A ticket came in on {day} at {at} and our SLA is {hours} business hours. We work {opens} to "
    "{closes}, Monday to Friday, no lunch break, and our only holidays are {closed}. "
    "What date and time is it due?",
    "The vendor promised a fix within {hours} working hours of my report ({day}, {at}). Their "
    "clock runs nonstop {opens}-{closes} on weekdays, public holidays included, except {closed}. "
    "Give me the exact day and time when they're in breach.",
    "Our machine runs from {opens} until {closes} without a pause, every day but Saturdays, "
    "Sundays and two shutdown days ({closed}). If a {hours}-hour job starts at {at} on {day}, "
    "when does it finish, to the minute?",
    "When does this escalate? Opened {day} {at}; escalates after {hours} hours of desk time. "
    "The desk is staffed {opens}-{closes} straight through, and is shut only at weekends and on "
    "{closed}. Date and time, please.",
)
def ticket_deadline(random: Random) -> Draw:
    day, hours = some_weekday(random), random.randint(70, 240)
    opens, closes = random.choice([480, 510, 540]), random.choice([1020, 1050, 1080])
    # Never a multiple of five, so that no deadline falls exactly on closing time.
    at = random.randrange(opens, closes, 5) + random.randint(1, 4)
    closed = sorted(random.sample(working_days(day, 7, []), 2))
    days = [day, *working_days(day, 40, closed)]
    minutes = [(each, minute) for each in days for minute in range(opens, closes)]
    due, minute = minutes[at - opens + hours * 60]
    values = {"day": english(day), "hours": hours, "closed": " and ".join(map(english, closed))}
    for name, value in {"at": at, "opens": opens, "closes": closes}.items():
        values[name] = f"{datetime.min + timedelta(minutes=value):%H:%M}"
    return Draw(values, (due, time(*divmod(minute, 60))))
