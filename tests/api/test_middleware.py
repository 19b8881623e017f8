from tests.api.harness import ApiHarness

KEY = "s3cret-key"
ORIGIN = {"Origin": "https://ops.example"}


def test_api_key_is_required_except_for_probes_and_never_echoed(tmp_path, caplog):
    api = ApiHarness(tmp_path, api_keys=["other", KEY]).issue()
    for path in "/forecast/LPMA", "/metrics", "/", "/docs", "/static/page.css":
        for invalid_headers in (
            {},
            {"X-API-Key": KEY + "x"},
            {"Authorization": "Basic !"},
            {"Authorization": "Bearer "},
        ):
            response = api.get(path, headers=invalid_headers)
            assert (response.status_code, KEY in response.text) == (401, False)
        for credentials in (
            {"headers": {"X-API-Key": KEY}},
            {"headers": {"Authorization": f"bearer {KEY}"}},
            {"auth": ("", KEY)},
        ):
            response = api.get(path, **credentials)
            assert (response.status_code, KEY in response.text) == (200, False)
    assert [api.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert KEY not in caplog.text


def test_cors_allows_only_configured_origins(tmp_path, api):
    assert "Access-Control-Allow-Origin" not in api.get("/airports", headers=ORIGIN).headers
    cors_api = ApiHarness(tmp_path, cors_origins=["https://ops.example/"], api_keys=[KEY])
    assert (
        cors_api.get("/airports", headers=ORIGIN).headers["Access-Control-Allow-Origin"] == ORIGIN["Origin"]
    )
    assert (
        "Access-Control-Allow-Origin"
        not in cors_api.get("/airports", headers={"Origin": "https://x.example"}).headers
    )
    preflight = {"Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "x-api-key"}
    assert cors_api.client.options("/airports", headers=ORIGIN | preflight).status_code == 200
