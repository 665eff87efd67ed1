"""Measuring a manuscript, and checking subtitles."""

from datetime import datetime, timedelta
from math import ceil
from random import Random
from textwrap import wrap

from ..jobs import Attachment, Draw, worded

PHRASES = (
    ["その朝、", "雨が上がると、", "黄昏のころ、", "しばらくして、", "誰もいない駅で、"],
    ["祖母は", "若い船頭は", "私は", "隣の少年は", "旅の薬売りは"],
    ["古い手紙を", "紫陽花の鉢を", "欠けた硝子を", "遠くの灯台を", "小さな行李を"],
    ["眺めていた。", "思い出した。", "探しはじめた。", "黙って指さした。"],
)
READINGS = {"黄昏": "たそがれ", "紫陽花": "あじさい", "硝子": "ガラス", "行李": "こうり"}
CLAUSES = (
    ["Well,", "After that,", "To be honest,", "Last winter", "Most days"],
    ["we", "my neighbors", "the whole crew", "they", "the two of us"],
    ["rebuilt", "talked about", "walked past", "photographed", "forgot about"],
    ["the old pier.", "it.", "the lighthouse on the point.", "every boat in the harbor."],
)


@worded(
    "応募する小説の原稿です。本文は何文字で、1行{width}字で組むと何行になりますか？《》のルビは"
    "括弧ごと除き、改行は数えず、句読点は数えます。段落ごとに改行し、禁則処理や字下げはなしで。",
    "添付の文章を{width}字詰めの用紙に書き写すと何行必要？総字数も教えて。ふりがな（《》とその"
    "中身）は写しません。句読点も1マス、段落が変わったら次の行の頭から、ぶら下げはしません。",
    "組版の見積に、原稿の字数と行数が要ります。読み仮名の《…》部分と改行コードは字数に入れず、"
    "約物は入れてください。行数は各段落を{width}文字で機械的に折り返したときの合計です。",
    "このエッセイの分量を編集者に伝えたい。《》で振った読みを記号ごと取ったあとの文字の数"
    "（「、」「。」込み、改行抜き）と、横{width}文字で単純に流し込んだ場合の行の数を出して。"
    "元の改行はそのまま活かします。",
)
def manuscript(random: Random) -> Draw:
    width = random.choice([20, 25, 30, 40, 42])
    paragraphs = [
        "".join(random.choice(part) for _ in range(random.randint(1, 7)) for part in PHRASES)
        for _ in range(random.randint(90, 140))
    ]
    text = "\n".join(paragraphs)
    for word, reading in READINGS.items():
        text = text.replace(word, f"{word}《{reading}》")
    lengths = [len(paragraph) for paragraph in paragraphs]
    expected = sum(lengths), sum(ceil(length / width) for length in lengths)
    return Draw({"width": width}, expected, Attachment("genkou.txt", text))


@worded(
    "How many subtitles in this file go over {limit} characters per second, and which cue "
    "number is the fastest? Count spaces and punctuation, but not line breaks.",
    "The client rejects any caption that reads faster than {limit} CPS (every character counts, "
    "spaces too; a newline counts as nothing). How many of mine will fail, and what's the "
    "number of the very worst one?",
    "Viewers say the text flashes by too quickly. Divide each entry's length (with spaces and "
    "punctuation, without newlines) by its seconds on screen: how many come out above {limit}, "
    "and which entry scores highest?",
    "QC on the attached SRT, please. The reading speed limit is {limit} chars/sec, blanks and "
    "punctuation included, line endings excluded. I just need the count of violations and the "
    "index of the biggest offender, as numbered in the file.",
)
def subtitles(random: Random) -> Draw:
    limit, now, cues, speeds = random.choice([15, 17, 20]), datetime.min, [], {}
    total = random.randint(280, 420)
    hurried = random.randint(100, total)
    for number in range(1, total + 1):
        lines = wrap(" ".join(map(random.choice, CLAUSES)), 42)
        length = sum(map(len, lines))
        pace = 31 if number == hurried else random.uniform(9, 24)
        # An odd count of milliseconds that is no multiple of five never lands on a limit.
        took = int(length * 100 / pace) * 10 + 3
        start = now + timedelta(milliseconds=random.randint(80, 1500))
        now, speeds[number] = start + timedelta(milliseconds=took), length * 1000 / took
        cues.append("\n".join([str(number), f"{_stamp(start)} --> {_stamp(now)}", *lines, ""]))
    expected = sum(speed > limit for speed in speeds.values()), max(speeds, key=speeds.__getitem__)
    return Draw({"limit": limit}, expected, Attachment("harbor.srt", "\n".join(cues)))


def _stamp(moment: datetime) -> str:
    return f"{moment:%H:%M:%S,%f}"[:-3]
