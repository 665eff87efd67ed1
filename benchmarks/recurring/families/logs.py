"""A time clock's log, and a web server's."""

from datetime import date, datetime, timedelta
from random import Random

from ..jobs import Attachment, Draw, worded
from .dates import working_days

STAFF = ["佐藤", "鈴木", "高橋", "田中", "伊藤", "渡辺", "山本", "中村", "小林", "加藤"]
PATHS = ["/api/orders", "/api/orders/export", "/api/search", "/api/cart", "/login"]


@worded(
    "勤怠データから{name}さんの残業時間（分）と残業代を計算してください。休憩を除いて1日8時間を"
    "超えた分が残業で、時給{wage:,}円の25%増し、月の合計で1円未満切り捨てです。",
    "{name}さんの時間外手当、この月はいくら？対象が合計何分かも知りたい。時給は{wage:,}円、"
    "割増は1.25倍。日ごとに実働（休憩抜き）が8時間を超えた分だけで、円未満は最後に切り捨て。",
    "給与の締めです。添付のタイムカードで、{name}さんが所定の8時間（休憩は含めない）をオーバー"
    "した分を日々足すと何分ですか。短い日との相殺はなしです。1時間{wage:,}円×125%での支給額も"
    "（総額の端数は切り捨て）。",
    "打刻の記録を送ります。{name}さんから超過勤務の払いが合わないと言われました。休憩を引いて"
    "各日480分を上回った時間の合計を分で、あと基本時給{wage:,}円に2割5分上乗せした正しい金額を"
    "出して。端数は合計してから円未満を捨てます。",
)
def overtime(random: Random) -> Draw:
    first, name = date(2026, random.randint(1, 9), 1), random.choice(STAFF)
    wage, minutes = random.randrange(1150, 2400, 10), 0
    lines = ["日付,氏名,出勤,退勤,休憩(分)"]
    for day in working_days(first - timedelta(1), 20, []):
        for person in STAFF:
            worked, rest = random.randint(420, 640), random.choice([60, 60, 75, 90])
            came = datetime.min + timedelta(minutes=random.randint(480, 570))
            left = came + timedelta(minutes=worked + rest)
            minutes += max(worked - 480, 0) if person == name else 0
            lines.append(f"{day:%Y/%m/%d},{person},{came:%H:%M},{left:%H:%M},{rest}")
    file = Attachment(f"kintai_{first:%Y%m}.csv", "\r\n".join(lines) + "\r\n", "utf-8-sig")
    return Draw({"name": name, "wage": wage}, (minutes, minutes * wage * 125 // 6000), file)


@worded(
    "From this access log, how many requests hit {path} (exactly that path, with any query "
    "string), and what was their p{rank} response time in ms? Use nearest rank. The last field "
    "is the time in seconds.",
    "People say {path} is slow. Can you get me its {rank}th percentile latency in milliseconds, "
    "nearest-rank, and the number of calls that's based on? Ignore anything after the ? and "
    "leave out subpaths. Each line ends with the duration in seconds.",
    "For the SLO review I need two figures for the {path} endpoint alone (query parameters don't "
    "matter, nested routes don't count): total hits, and the smallest time in ms that at least "
    "{rank}% of them finished within. nginx writes the seconds taken in the final column.",
    "nginx output attached, $request_time at the end. Traffic count and P{rank} (ms, nearest "
    "rank, no interpolation) for {path} please. Strip query strings, then match the URL exactly.",
)
def slow_requests(random: Random) -> Draw:
    path, rank = random.choice(PATHS), random.choice([90, 95, 99])
    now, lines, times = datetime(2026, random.randint(1, 9), random.randint(1, 28), 6), [], []
    for _ in range(random.randint(700, 1100)):
        now += timedelta(seconds=random.randint(1, 50))
        asked, took = random.choice(PATHS), 20 + int(random.lognormvariate(5.5, 0.9))
        query = random.choice(["", "", f"?page={random.randint(1, 9)}"])
        status = random.choice([200] * 12 + [302, 404, 500])
        if asked == path:
            times.append(took)
        lines.append(
            f'203.0.113.{random.randint(1, 254)} - - [{now:%d/%b/%Y:%H:%M:%S} +0000] "GET {asked}'
            f'{query} HTTP/1.1" {status} {random.randint(200, 9000)} "-" "Mozilla/5.0" '
            f"{took / 1000:.3f}"
        )
    within = min(t for t in times if 100 * sum(u <= t for u in times) >= rank * len(times))
    file = Attachment(f"access-{now:%Y%m%d}.log", "\n".join(lines) + "\n")
    return Draw({"path": path, "rank": rank}, (len(times), within), file)
