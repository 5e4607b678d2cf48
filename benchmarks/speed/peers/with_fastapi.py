from classifier import Classifier
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

app = FastAPI()
classifier = Classifier()


# On the event loop: for work this short, a hop to a thread costs more than it frees.
@app.post("/predict")
async def predict(request: Request) -> JSONResponse:
    return JSONResponse(classifier.predict([classifier.decode(await request.body())])[0])
