"""Counter, defaultdict and deque."""

from collections import Counter, defaultdict, deque


def find_distances(edges, start):
    neighbors = defaultdict(list)
    for first, second in edges:
        neighbors[first].append(second)
        neighbors[second].append(first)
    distances = {start: 0}
    queue = deque([start])
    while queue:
        node = queue.popleft()
        for neighbor in neighbors[node]:
            if neighbor not in distances:
                distances[neighbor] = distances[node] + 1
                queue.append(neighbor)
    return distances, dict(neighbors)


def main(text):
    counts = Counter(text)
    counts.update("nab")
    counts["z"] += 1
    grid = defaultdict(int)
    total = grid[len(text), 1] + grid[len(text), 2]
    queue = deque(range(3))
    queue.appendleft(queue.pop())
    queue[1] = queue[-1]
    results = [
        [counts.most_common(2), counts["?"], len(counts), counts.copy()["?"]],
        [Counter(text) == Counter(text[::-1]), Counter({"a": 0}) == Counter(), Counter() == {}],
        [total, list(grid.items()), list(queue), 2 in queue, len(queue)],
        find_distances([(1, 2), (2, 3), (1, 4), (4, 3)], 1),
    ]
    return "\n".join(map(str, results))
