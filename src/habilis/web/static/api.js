// Talking to the server. The token is kept for this origin alone, and never in a cookie.

export function takeToken() {
  const given = location.hash.match(/^#token=(.+)/);
  if (!given) return false;
  localStorage.token = given[1];
  history.replaceState(null, "", "#/");
  return true;
}

export async function request(path, options = {}) {
  const headers = { authorization: `Bearer ${localStorage.token}` };
  const response = await fetch(`.${path}`, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("locked"));
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Error(body.error?.message ?? response.statusText), {
    status: response.status,
  });
}

export const get = async (path, query = {}, signal) =>
  (await request(`${path}?${new URLSearchParams(query)}`, { signal })).json();

export const postText = async (path, body) =>
  (await request(path, { method: "POST", body })).json();
export const post = (path, body = {}) => postText(path, JSON.stringify(body));
export const remove = (path) => request(path, { method: "DELETE" });

export const upload = async (file) =>
  (await postText(`/api/uploads?${new URLSearchParams({ name: file.name })}`, file)).id;

/** The values of a stream of server-sent events. EventSource cannot send the token. */
export async function* frames(path, signal) {
  const reader = (await request(path, { signal })).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}
