// Copies the command beside a button. If the browser refuses, the command is left selected.

for (const button of document.querySelectorAll(".copy")) {
  button.onclick = async () => {
    const code = button.previousElementSibling;
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
  };
  button.onblur = () => (button.textContent = "Copy");
}
