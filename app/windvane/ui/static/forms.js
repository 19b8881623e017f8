// Keeps unsent input in the tab's session storage. It blocks rendering, so it sees input made during loading.
{
  const SCRIPT_URL = new URL(document.currentScript.src);
  // The script's URL may contain credentials, which fetch rejects.
  const HEALTH_URL = new URL("../healthz", SCRIPT_URL.origin + SCRIPT_URL.pathname);
  const TIMEOUT_MS = 10_000;

  const getById = (id) => document.getElementById(id);
  const listFields = (formId) => [...document.querySelectorAll(`#${formId} .field > [name]`)];
  const isEdited = (field) =>
    field.options ? !field.selectedOptions[0]?.defaultSelected : field.value !== field.defaultValue;
  // A query's draft belongs to one URL. A pasted schedule's draft belongs to all views of the schedule.
  const getDraftKey = (field) =>
    [location.pathname, field.form.id === "query" ? field.form.dataset.search : "", field.name].join(" ");
  const deleteQueryDrafts = () => listFields("query").forEach((field) => sessionStorage.removeItem(getDraftKey(field)));

  const markEditedForms = () => {
    for (const id of ["query", "paste-form"]) {
      document.body.classList.toggle(`edited-${id}`, listFields(id).some(isEdited));
    }
  };

  const restoreDrafts = () => {
    for (const field of [...listFields("query"), ...listFields("paste-form")]) {
      const draft = sessionStorage.getItem(getDraftKey(field));
      const isAllowed = !field.options || [...field.options].some((option) => option.value === draft);
      if (draft === null || draft === field.value || !isAllowed) continue;
      field.value = draft;
      field.closest("details")?.setAttribute("open", "");
    }
    markEditedForms();
  };

  document.addEventListener("input", ({ target }) => {
    markEditedForms();
    sessionStorage.setItem(getDraftKey(target), target.value);
  });
  document.addEventListener("click", ({ target }) => target.closest("#clear") && deleteQueryDrafts());
  document.addEventListener("DOMContentLoaded", restoreDrafts);
  document.addEventListener("refreshed", restoreDrafts);
  // The back/forward cache restores the input that was submitted to the next page.
  addEventListener("pageshow", (event) => {
    if (event.persisted) getById("query")?.reset();
    restoreDrafts();
  });

  // Without a response, the browser would replace the page, and the input, with its own error page.
  let isReachable = false;
  document.addEventListener("submit", async (event) => {
    if (isReachable) return;
    event.preventDefault();
    const response = await fetch(HEALTH_URL, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
    if (!response?.ok) {
      document.dispatchEvent(new Event("unreachable"));
      return;
    }
    if (event.submitter?.name !== "view") deleteQueryDrafts();
    isReachable = true;
    event.target.requestSubmit(event.submitter);
    isReachable = false;
  });

  document.addEventListener("formdata", ({ target, formData }) => {
    if (target.id === "paste-form") {
      // The server reads these instead of the URL's, so a limit counts even if Show was not pressed.
      for (const field of listFields("query")) formData.set(field.name, field.value);
    } else if (target.id === "query") {
      // Submitting preserves the selected hour, unless the ETA has changed.
      const eta = getById("field-eta");
      const hour = new URLSearchParams(location.search).get("hour");
      if (hour && !(eta && isEdited(eta))) formData.set("hour", hour);
      else formData.delete("hour");
      for (const [name, value] of [...formData]) if (!value) formData.delete(name);
    }
  });
}
