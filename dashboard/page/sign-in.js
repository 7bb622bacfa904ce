// Trades the token for a cookie, and then loads the address that was asked for.

const form = document.forms[0];
const field = /** @type {HTMLInputElement} */ (form.querySelector("input"));
const complaint = /** @type {HTMLElement} */ (form.querySelector(".failure"));

/** @param {string} token @returns {Promise<string>} What went wrong, or nothing. */
async function signIn(token) {
  const WRONG = "That is not the token.";
  // A header can only hold ASCII, and so can a token.
  if (!/^[!-~]+$/.test(token)) return WRONG;
  const response = await fetch("sign-in", { headers: { Authorization: `Bearer ${token}` } }).catch(() => null);
  if (!response) return "The server does not answer. Is pping still running?";
  if (!response.ok) return response.status === 401 ? WRONG : `The server answered with status ${response.status}.`;
  return (await fetch("sign-in")).ok ? "" : "The token is right, but the browser refuses this page's cookie.";
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const problem = await signIn(field.value.trim());
  if (!problem) return location.reload();
  complaint.textContent = problem;
  complaint.hidden = false;
  field.focus();
  field.select();
};

export {};
