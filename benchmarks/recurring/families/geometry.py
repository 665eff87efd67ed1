"""A plot of land, and a route over the globe."""

from decimal import Decimal
from itertools import pairwise
from math import asin, cos, dist, radians, sin, tau
from random import Random

from ..jobs import Draw, rounded, worded


@worded(
    "土地の測量図に境界点の座標（X, Y、単位m）が外周の順に載っています。面積は何㎡で何坪ですか？"
    "1坪は400/121㎡とし、どちらも丸める前の面積から小数第2位まで（四捨五入）。\n{points}",
    "{points}\n\n畑の杭の位置をぐるっと一周、メートルで測りました。広さを平米と坪で知りたいです。"
    "坪は平米×0.3025。途中では丸めず、最後に小数第3位を四捨五入してください。",
    "購入を考えている敷地の大きさを確かめたいです。角を順番に結ぶと次のとおり（m）。\n{points}\n"
    "平方メートルと坪数（1㎡＝0.3025坪）を、最後にだけ四捨五入して小数2桁でお願いします。",
    "駐車場の舗装の見積に使うので、この点を順に結んだ区画を求積して。座標はm。㎡のほか坪"
    "（×0.3025）も併記で、それぞれ正確な値を0.01単位に四捨五入。\n{points}",
)
def land_area(random: Random) -> Draw:
    corners, points = random.randint(6, 8), []
    for corner in range(corners):
        angle, reach = tau * (corner + random.uniform(0, 0.6)) / corners, random.uniform(11, 24)
        points.append((rounded(40 + reach * cos(angle), 2), rounded(40 + reach * sin(angle), 2)))
    edges = pairwise([*points, points[0]])
    area = abs(sum((x2 - x1) * (y1 + y2) for (x1, y1), (x2, y2) in edges)) / 2
    line = random.choice(["K{0} ({1}, {2})", "点{0}: X={1} Y={2}", "P{0} {1} {2}"])
    lines = "\n".join(line.format(number, *point) for number, point in enumerate(points, 1))
    return Draw({"points": lines}, (rounded(area, 2), rounded(area * Decimal("0.3025"), 2)))


@worded(
    "How long is this route, and how long is its longest leg? Points are lat, lon, in order, "
    "one way. Use great circles on a 6371 km sphere and give km to one decimal, rounding only "
    "at the end.\n{points}",
    "{points}\n\nI'm ferrying a plane through those waypoints (latitude first) and stopping at "
    "the last. What's the total distance as the crow flies, and the biggest single hop? Take the "
    "Earth's radius as 6371 km; nearest 0.1 km, without rounding the hops before adding.",
    "For our travel emissions report I need the kilometers flown on this trip, first stop to "
    "last with no return, plus the farthest stretch between consecutive stops. Haversine, "
    "R = 6371 km, only the final figures rounded to 1 dp. Lat/long:\n{points}",
    "A tagged bird pinged from these GPS positions (lat, lon), in this order:\n{points}\n"
    "Assuming the shortest path between pings on a round Earth of radius 6371 km, how far did it "
    "travel, and what was the largest jump? Round just the results, to a tenth of a km.",
)
def route_length(random: Random) -> Draw:
    points = [(random.uniform(30, 50), random.uniform(-120, 20))]
    for _ in range(random.randint(4, 6)):
        latitude, longitude = points[-1]
        points.append((latitude + random.uniform(-4, 4), longitude + random.uniform(2, 11)))
    points = [(round(latitude, 4), round(longitude, 4)) for latitude, longitude in points]
    # By chords, which is not how a solver will do it.
    legs = [2 * 6371 * asin(dist(a, b) / 2) for a, b in pairwise(map(_unit_vector, points))]
    lines = "\n".join(f"{latitude}, {longitude}" for latitude, longitude in points)
    return Draw({"points": lines}, (rounded(sum(legs), 1), rounded(max(legs), 1)))


def _unit_vector(point: tuple[float, float]) -> tuple[float, float, float]:
    latitude, longitude = map(radians, point)
    return cos(latitude) * cos(longitude), cos(latitude) * sin(longitude), sin(latitude)
