"""The API that the docs call api.example.com: three records, in each style of paging."""

from tests.servers.web import Reply

PAGE_SIZE = 2
USERS = [{"id": 1, "name": "Ann"}, {"id": 2, "name": "Bo"}, {"id": 3, "name": "Cy"}]
RECORDS = [{"id": user["id"]} for user in USERS]


def page(start, records=RECORDS):
    """The records from `start` on, and where the next page starts, if there is one."""
    end = int(start or 0) + PAGE_SIZE
    return records[end - PAGE_SIZE : end], end if end < len(records) else None


def page_at(cursor, records=RECORDS):
    found, following = page((cursor or "").removeprefix("c"), records)
    return found, following and f"c{following}"


def named(name):
    return [user for user in USERS if name in (None, user["name"])]


def respond(request):
    query = request.query
    match request.path:
        case "/status":
            return {"users": len(USERS)}
        case "/exports/users.csv":
            rows = "".join(f"{user['id']},{user['name']}\n" for user in USERS)
            return Reply(f"id,name\n{rows}".encode(), headers={"Content-Type": "text/csv"})
        case "/users":
            found, cursor = page_at(query.get("cursor"), named(query.get("name")))
            return {"data": found, "meta": {"next": cursor}}
        case "/search":
            found, cursor = page_at(request.json.get("after"), named(request.json.get("name")))
            return {"hits": found, "next": cursor}
        case "/files":
            found, cursor = page_at(query.get("page_token"))
            return {"files": found, "next_token": cursor}
        case "/issues":
            found, following = page(query.get("from"))
            link = f'<http://{request.headers["host"]}/issues?from={following}>; rel="next"'
            return Reply(found, headers={"Link": link} if following else {})
        case "/orders":
            found, following = page(query.get("from"))
            return {"results": found, "links": {"next": following and f"/orders?from={following}"}}
        case "/payments":
            found, following = page(query.get("after"))
            return {"data": found, "has_more": bool(following)}
        case "/products":
            number = int(query.get("page", 1))
            found, _ = page((number - 1) * PAGE_SIZE)
            return {"products": found, "page": number, "pages": len(RECORDS[::PAGE_SIZE])}
        case "/events":
            found, _ = page(query.get("offset"))
            return {"rows": found, "count": len(RECORDS)}
        case "/log":
            found, following = page(query.get("from"))
            read = following or len(RECORDS)
            return {"lines": found, "read": read, "left": len(RECORDS) - read}
    return Reply({"error": f"No such path: {request.path}"}, 404)
